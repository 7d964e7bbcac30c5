from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('remediation', '0001_initial'),
    ]

    operations = [
        migrations.AddField(
            model_name='remediation',
            name='written_at',
            field=models.DateTimeField(null=True),
        ),
    ]
