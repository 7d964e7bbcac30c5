from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('scans', '0001_initial'),
    ]

    operations = [
        migrations.AddField(
            model_name='instance',
            name='mask_key_names',
            field=models.BooleanField(default=False, help_text='Hide the variable parts of key names in alerts, exports and the API.'),
        ),
        migrations.AddField(
            model_name='instance',
            name='network_zone',
            field=models.SlugField(blank=True, help_text='Only workers of this zone will connect.', max_length=30),
        ),
    ]
